// The cases of an op's other forms. They are listed cases, put in those forms.
#pragma once

#include <vector>

#include "kassay/reference/cases/case.h"

namespace kassay {

// The same data in that form. The layout of a tensor that goes passes to those that take its place.
Case in_form(Case c, const Form& form);

// Some of the smoke cases in each of the forms, and one in all of them. A larger suite takes more.
std::vector<Case> list_form_cases(const Op& op, const std::vector<const Form*>& forms, Suite suite);

}  // namespace kassay
